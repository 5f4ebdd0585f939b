from contextlib import ExitStack

import pytest

from osyra_conformance.checks import all_checks
from osyra_conformance.factories import Factory
from osyra_conformance.runner import Runner
from osyra_conformance.settings import Settings


@pytest.fixture(scope="session")
def checks():
    return {check.id: check for check in all_checks()}


@pytest.fixture
def runner_for():
    """Runs checks on a factory directly, without a pytest session around them."""
    with ExitStack() as stack:

        def make(factory, **settings):
            runner = Runner("under-test", Factory.of(factory), Settings(**settings))
            stack.callback(runner.close, wait_seconds=1)
            return runner

        yield make
