"""The official client gets one answer from a trained model, whole and streamed."""

import sys

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam

client = OpenAI(base_url=sys.argv[1] + "/v1", api_key="none")
model = client.models.list().data[0].id
assert model == "SmolLM2-135M-Instruct", model
messages: list[ChatCompletionMessageParam] = [
    {"role": "user", "content": "Say 'café 😀' and nothing else."}
]

whole = client.chat.completions.create(
    model=model, messages=messages, temperature=0, max_tokens=16
)
stream = client.chat.completions.create(
    model=model, messages=messages, temperature=0, max_tokens=16, stream=True
)
streamed = "".join(part.choices[0].delta.content or "" for part in stream)
assert streamed and streamed == whole.choices[0].message.content, (streamed, whole)
