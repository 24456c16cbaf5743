"""Drives a server with the official client: check.py URL API_KEY."""

import sys
from collections.abc import Callable

import openai
from openai.types.chat import ChatCompletionMessageParam


def check_text(client: openai.OpenAI, model: str) -> None:
    prompt = "héllo " * 20
    whole = client.completions.create(model=model, prompt=prompt, max_tokens=9)
    assert whole.usage and whole.usage.prompt_tokens == len(prompt.encode())
    assert len(whole.choices[0].text) == 9
    assert whole.choices[0].finish_reason == "length"

    ids = list(prompt.encode())
    parts = client.completions.create(
        model=model, prompt=ids, max_tokens=9, stream=True
    )
    assert "".join(part.choices[0].text for part in parts) == whole.choices[0].text


def check_chat(client: openai.OpenAI, model: str) -> None:
    chat = client.chat.completions
    messages: list[ChatCompletionMessageParam] = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "What is a KV cache?"},
    ]
    whole = chat.create(model=model, messages=messages, temperature=0.7, seed=1)
    assert whole.choices[0].message.role == "assistant"
    assert whole.choices[0].finish_reason == "stop"

    with chat.stream(
        model=model,
        messages=messages,
        temperature=0.7,
        seed=1,
        stream_options={"include_usage": True},
    ) as stream:
        joined = stream.get_final_completion()
    assert joined.choices[0].message.content == whole.choices[0].message.content
    assert joined.usage and joined.usage.prompt_tokens_details
    assert joined.usage.prompt_tokens_details.cached_tokens == 48


def refusal(call: Callable[[], object]) -> tuple[int, str | None]:
    try:
        call()
    except openai.APIStatusError as error:
        return error.status_code, error.code
    raise AssertionError("the request was not refused")


def check_errors(client: openai.OpenAI, model: str) -> None:
    create = client.completions.create
    got = refusal(lambda: create(model=model, prompt="a", n=2, stream=True))
    assert got == (400, "unsupported_parameter"), got
    got = refusal(lambda: create(model="other", prompt="a"))
    assert got == (404, "model_not_found"), got
    got = refusal(client.with_options(api_key="wrong").models.list)
    assert got == (401, "invalid_api_key"), got


def main() -> None:
    url, key = sys.argv[1:]
    direct = openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, http_client=direct)
    (model,) = client.models.list()
    for check in check_text, check_chat, check_errors:
        check(client, model.id)


if __name__ == "__main__":
    main()
