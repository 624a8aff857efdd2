"""The command line, beside a browser."""

from concurrent.futures import ThreadPoolExecutor

from tests.processor.cli import rig


class Cli(rig.Cli):
    def order(self, *arguments, **options):
        return self(*arguments, "--force", **options)

    def __call__(self, *arguments, **options):
        """Playwright keeps an event loop running on the test's thread, and a command needs one of its own."""
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(super().__call__, *arguments, **options).result()
