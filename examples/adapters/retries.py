"""Two retry layers multiply each other's attempts until halfhalt throttles them: python examples/adapters/retries.py

Needs halfhalt[openai,tenacity]. The provider is a stand-in that is always overloaded, so there is no key or network.
"""

import httpx2
import openai
import tenacity

import halfhalt
import halfhalt.adapters.openai
import halfhalt.adapters.tenacity

overloaded = httpx2.MockTransport(lambda request: httpx2.Response(503, headers={"retry-after-ms": "50"}))
client = openai.OpenAI(api_key="none", http_client=httpx2.Client(transport=overloaded))
halfhalt.adapters.openai.attach(client)


@halfhalt.adapters.tenacity.attach
@tenacity.retry(stop=tenacity.stop_after_attempt(100))
def ask(question):
    return client.chat.completions.create(model="gpt-5", messages=[{"role": "user", "content": question}])


halfhalt.local()
halfhalt.on(halfhalt.Retry, lambda retry: print(f"{retry.layer}: attempt {retry.attempt} after {retry.status_code}"))
halfhalt.on(halfhalt.RetryStormDetected, lambda finding: print("found:", finding.message))

try:
    with halfhalt.execution("assistant", max_wait=0) as run, run.step(model="gpt-5"):
        ask("Are you there?")
except halfhalt.Throttled as throttled:
    print(throttled)
