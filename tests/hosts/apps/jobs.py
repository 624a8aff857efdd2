from pathlib import Path

from celery import Celery
from work import research

import halfhalt

halfhalt.connect()

queue = Path.home() / "queue"
queue.mkdir(exist_ok=True)
app = Celery("jobs", broker="filesystem://")
app.conf.broker_transport_options = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), str(queue))


@app.task
def job(words):
    (Path.home() / words).write_text(research(words))
