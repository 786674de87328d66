"""An object that tools edit in place. The tests of every framework adapter use it."""

import dataclasses
import enum
import threading

from pydantic import BaseModel


class Stage(enum.Enum):
    OPEN = 1
    FILLED = 2


class Item(BaseModel):
    name: str
    paid: bool = False


@dataclasses.dataclass
class Basket:
    items: list = dataclasses.field(default_factory=list)
    last: Item | None = None
    stage: Stage = Stage.OPEN
    total: int = 0
    lock: object = dataclasses.field(default_factory=threading.Lock, compare=False)

    def add(self, name):
        with self.lock:
            if self.last:
                self.last.paid = True
            self.last = Item(name=name)
            self.items.append(self.last)
            self.total += 1
            self.stage = Stage.FILLED
            return f"{self.total} in the basket"


def filled(*names):
    basket = Basket()
    for name in names:
        basket.add(name)
    return basket
