"""The agent that compose.yaml runs: three slow steps, which leave time to pause it."""

import time

from layby import Context, Layby

app = Layby()


def ask_model(stage: str, text: str, seconds: float) -> str:
    time.sleep(seconds)  # stands for a slow, costly call
    return f"{stage}({text})"


@app.agent(lane="writing")
def write(ctx: Context, text: str, seconds: float = 5) -> str:
    for stage in ("outline", "draft", "edit"):
        text = ctx.step(stage, ask_model, stage, text, seconds)
    return text
