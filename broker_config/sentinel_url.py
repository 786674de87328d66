"""Parses a `sentinel://` URL: Celery's list of Sentinels, followed by options that Celery would take separately."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, urlsplit

EXAMPLE = "sentinel://:PASSWORD@HOST1:26379;sentinel://HOST2:26379;sentinel://HOST3:26379/0?master_name=NAME"

_USUAL_PORT = 26379
_OPTIONS = {"master_name", "sentinel_username", "sentinel_password"}


@dataclass(frozen=True, repr=False)
class SentinelUrl:
    sentinels: list[tuple[str, int]]
    master_name: str
    db: int
    master_login: dict[str, str]
    sentinel_login: dict[str, str]

    @classmethod
    def parse(cls, url: str) -> SentinelUrl:
        """The login, database and options may be given with any of the addresses. A bad URL raises ValueError."""
        parts = [urlsplit(each) for each in url.split(";")]
        options = {name: value for each in parts for name, value in parse_qsl(each.query)}
        if "master_name" not in options or options.keys() - _OPTIONS:
            raise ValueError("options")
        login = next((each for each in parts if "@" in each.netloc), parts[0])
        return cls(
            sentinels=list(dict.fromkeys((each.hostname or "", each.port or _USUAL_PORT) for each in parts)),
            master_name=options["master_name"],
            db=next((int(each.path[1:]) for each in parts if each.path[1:]), 0),
            master_login={name: unquote(text) for name in ("username", "password") if (text := getattr(login, name))},
            sentinel_login={name.removeprefix("sentinel_"): options[name] for name in options.keys() - {"master_name"}},
        )

    def for_celery(self) -> str:
        username, password = (quote(self.master_login.get(name, ""), safe="") for name in ("username", "password"))
        login = f"{username}:{password}@" if self.master_login else ""
        hosts = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.sentinels)
        return ";".join(f"sentinel://{login}{host}/{self.db}" for host in hosts)
