"""A model behind any OpenAI-compatible URL. Nothing here knows about Layby."""

import os
from functools import cache
from typing import TypeVar

from openai import AsyncOpenAI
from pydantic import BaseModel

Answer = TypeVar("Answer", bound=BaseModel)


@cache
def client() -> AsyncOpenAI:
    """One client serves the whole process, since all async agents of a worker share an event loop."""
    # The step retries, not the client, so that a pause does not have to wait for a backoff.
    return AsyncOpenAI(base_url=os.environ["MODEL_URL"], api_key=os.environ.get("MODEL_KEY", "none"), max_retries=0)


async def ask(prompt: str, shape: type[Answer]) -> Answer:
    """The answer follows a JSON schema, which even models too small to call tools can do."""
    reply = await client().chat.completions.create(
        model=os.environ.get("MODEL_NAME", "local"),
        messages=[{"role": "user", "content": prompt}],
        response_format={
            "type": "json_schema",
            "json_schema": {"name": shape.__name__, "schema": shape.model_json_schema()},
        },
        temperature=0,
    )
    return shape.model_validate_json(reply.choices[0].message.content or "")
