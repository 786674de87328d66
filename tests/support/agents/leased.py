"""An agent with a sandbox. A sandbox is a file, alive for as long as it exists."""

import secrets

from layby import Context, Layby, Lease
from tests.support.ledger import Ledger

app = Layby()


def create() -> str:
    ledger, box = Ledger(), f"box-{secrets.token_hex(8)}"
    (ledger.folder / box).touch()
    ledger.write("acquire", box=box)
    return box


def is_alive(box: str) -> bool:
    Ledger().write("check", box=box)
    return (Ledger().folder / box).exists()


def extend(box: str) -> None:
    Ledger().write("renew", box=box)


def destroy(box: str) -> None:
    (Ledger().folder / box).unlink(missing_ok=True)
    Ledger().write("release", box=box)


def use(label: str, box: Lease[str]) -> None:
    ledger = Ledger()
    with ledger.step(label):
        ledger.barrier(f"before-{label}")
        ledger.write("use", box=box.get(), label=label)
        ledger.barrier(label)


@app.agent(lane="review")
def sandboxed(
    ctx: Context,
    ttl: float = 900,
    on_expiry: str = "block",
    secret: bool = False,
    renew: bool = False,
    fail: bool = False,
) -> str:
    box = ctx.lease(
        "sandbox",
        create,
        ttl=ttl,
        check=is_alive,
        renew=extend if renew else None,
        release=destroy,
        on_expiry=on_expiry,
        secret=secret,
    )
    ctx.step("first", use, "first", box)
    if fail and Ledger().is_held("fail"):
        raise RuntimeError("told to")
    ctx.step("second", use, "second", box)
    return "done"
