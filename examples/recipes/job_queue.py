"""A job queue that retries failures, but not a cancelled run: huey_consumer job_queue.huey"""

import os

from huey import CancelExecution, RetryTask, SqliteHuey
from scripted import answer

import halfhalt

huey = SqliteHuey(filename=os.environ.get("JOBS_DB", "jobs.db"))
halfhalt.connect()


@huey.task(retries=3, context=True)
def research(question, task):
    try:
        # The job's id ties its attempts together in `halfhalt show`.
        with halfhalt.execution("researcher", correlation_id=task.id, prompt=question, max_wait=30) as run:
            if not question:
                raise ValueError("an ordinary failure, which the queue retries")
            return answer(run, question)
    except halfhalt.ExecutionCancelled as cancelled:
        # Another attempt would loop in the same way, or undo an operator's decision.
        raise CancelExecution(retry=False) from cancelled
    except halfhalt.Throttled as throttled:
        raise RetryTask(delay=throttled.retry_after) from throttled
    finally:
        halfhalt.flush(timeout=1)  # a worker may be ended without notice between jobs
