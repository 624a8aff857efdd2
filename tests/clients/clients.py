"""One request by each real client, to the given address, with a made-up key and as few retries as it allows."""

import asyncio
import urllib.request
from contextlib import closing

import aiohttp
import anthropic
import azure.core
import azure.core.pipeline.policies
import azure.core.rest
import botocore.config
import botocore.session
import github
import google.api_core.exceptions
import google.genai
import googleapiclient.http
import httplib2
import httpx
import huggingface_hub.utils
import openai
import pydantic_ai
import requests
import slack_sdk
import stripe
import urllib3
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

KEY = "made-up"
PATH = "/billing/monthly/quota-exceeded?assert=not-found"  # its words must not be taken for the error's
ASK = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "hello"}]}
CLIENTS = {}


def client(fn):
    def request(url, timeout=30):
        result = fn(url, timeout)
        return asyncio.run(result) if asyncio.iscoroutine(result) else result

    CLIENTS[fn.__name__.removeprefix("by_")] = request
    return request


@client
def by_httpx(url, timeout):
    httpx.get(url + PATH, timeout=timeout, verify=False).raise_for_status()


@client
async def by_async_httpx(url, timeout):
    async with httpx.AsyncClient(timeout=timeout, verify=False) as http:
        (await http.get(url + PATH)).raise_for_status()


@client
def by_requests(url, timeout):
    requests.get(url + PATH, timeout=timeout).raise_for_status()


@client
def by_urllib(url, timeout):
    with urllib.request.urlopen(url + PATH, timeout=timeout) as response:
        response.read()


@client
def by_urllib3(url, timeout):
    retries = urllib3.Retry(0, status_forcelist=range(400, 600), respect_retry_after_header=False)
    urllib3.request("GET", url + PATH, timeout=timeout, retries=retries)


@client
async def by_aiohttp(url, timeout):
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout), raise_for_status=True) as session,
        session.get(url + PATH) as response,
    ):
        await response.read()


@client
def by_openai(url, timeout):
    with openai.OpenAI(base_url=url, api_key=KEY, max_retries=0, timeout=timeout) as api:
        api.chat.completions.create(**ASK)


@client
def by_anthropic(url, timeout):
    with anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0, timeout=timeout) as api:
        api.messages.create(**ASK)


@client
async def by_pydantic_ai(url, timeout):
    async with openai.AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0, timeout=timeout) as api:
        await pydantic_ai.Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=api))).run("hello")


@client
def by_google_genai(url, timeout):
    options = {"base_url": url, "timeout": int(timeout * 1000), "retry_options": {"attempts": 1}}
    with google.genai.Client(api_key=KEY, vertexai=False, http_options=options) as api:
        api.models.generate_content(model="m", contents="hello")


@client
def by_google_api_core(url, timeout):
    raise google.api_core.exceptions.from_http_response(requests.get(url + PATH, timeout=timeout))


@client
def by_google_api_client(url, timeout):
    with closing(httplib2.Http(timeout=timeout, proxy_info=None)) as http:
        googleapiclient.http.HttpRequest(http, lambda *_: None, url + PATH).execute()


_aws = botocore.session.Session()


def aws(service, url, timeout=30):
    config = botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=timeout)
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY}
    return _aws.create_client(service, "us-east-1", endpoint_url=url, config=config, **keys)


@client
def by_bedrock(url, timeout):
    aws("bedrock-runtime", url, timeout).converse(modelId="m")


@client
def by_github(url, timeout):
    with github.Github(base_url=url, auth=github.Auth.Token(KEY), retry=None, timeout=max(1, int(timeout))) as api:
        api.get_user("someone").complete()


@client
def by_azure(url, timeout):
    with azure.core.PipelineClient(url, policies=[azure.core.pipeline.policies.ContentDecodePolicy()]) as api:
        api.send_request(azure.core.rest.HttpRequest("GET", url + PATH), read_timeout=timeout).raise_for_status()


@client
def by_slack(url, timeout):
    slack_sdk.WebClient(KEY, base_url=url + "/", timeout=timeout, retry_handlers=[]).api_test()


@client
def by_stripe(url, timeout):
    http = stripe.RequestsClient(timeout=timeout)
    stripe.StripeClient(KEY, base_addresses={"api": url}, max_network_retries=0, http_client=http).v1.balance.retrieve()


@client
def by_huggingface(url, timeout):
    huggingface_hub.utils.hf_raise_for_status(huggingface_hub.utils.get_session().get(url + PATH, timeout=timeout))
