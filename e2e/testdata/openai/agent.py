"""The official client gets a tool call, and in a second run the answer that follows from its result.

usage: agent.py URL call|answer HISTORY
"""

import json
import sys
from pathlib import Path
from typing import Any

from openai import OpenAI

url, stage, history = sys.argv[1], sys.argv[2], Path(sys.argv[3])
client = OpenAI(base_url=url + "/v1", api_key="none")
parameters = {"type": "object", "properties": {"city": {"type": "string"}}}
options: dict[str, Any] = {
    "model": client.models.list().data[0].id,
    "tools": [
        {"type": "function", "function": {"name": "weather", "parameters": parameters}}
    ],
    "temperature": 0,
    "max_tokens": 60,
}


def question(city: str) -> dict[str, Any]:
    return {"role": "user", "content": f"What is the weather in {city}?"}


def example(city: str, weather: str) -> list[dict[str, Any]]:
    """The small model was not trained on tools, but follows examples."""
    function = {"name": "weather", "arguments": json.dumps({"city": city})}
    return [
        question(city),
        {
            "role": "assistant",
            "tool_calls": [{"id": city, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": city, "content": weather},
        {"role": "assistant", "content": f"It is {weather} in {city}."},
    ]


def call() -> None:
    messages: list[Any] = [
        *example("Rome", "sunny"),
        *example("London", "foggy"),
        question("Berlin"),
    ]
    whole = client.chat.completions.create(messages=messages, **options)
    with client.chat.completions.stream(messages=messages, **options) as stream:
        streamed = stream.get_final_completion()
    for choice in whole.choices[0], streamed.choices[0]:
        assert choice.finish_reason == "tool_calls" and not choice.message.content, (
            choice
        )
        (made,) = choice.message.tool_calls
        assert made.id and made.function.name == "weather", made
        assert json.loads(made.function.arguments) == {"city": "Berlin"}, made
    reply = whole.choices[0].message
    result = {
        "role": "tool",
        "tool_call_id": reply.tool_calls[0].id,
        "content": "snowy",
    }
    history.write_text(
        json.dumps([[*messages, reply.model_dump(), result], whole.usage.model_dump()])
    )


def answer() -> None:
    messages, before = json.loads(history.read_text())
    whole = client.chat.completions.create(messages=messages, **options)
    assert (
        whole.choices[0].finish_reason == "stop"
        and "snow" in whole.choices[0].message.content
    ), whole
    cached = whole.usage.prompt_tokens_details.cached_tokens
    # All whole blocks of the first prompt and of the call, whose last token was never computed.
    assert cached == (before["total_tokens"] - 1) // 16 * 16, (cached, before)


{"call": call, "answer": answer}[stage]()
