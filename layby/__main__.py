"""The `layby` command."""

import gc


def main() -> None:
    # Imports create many objects and hardly any garbage. Collecting less often cuts start-up time by a fifth.
    gc.set_threshold(20_000)
    from layby.cli.main import main as run

    run()


if __name__ == "__main__":
    main()
