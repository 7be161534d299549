from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.simulation.machine import Shop

_STEPS = 50


def simulate(system, number, sequences, only=None, shrink=True):
    """Gives how often the guarantees were checked in each sequence. `number` is the seed."""
    checks = []

    class Counted(Shop):
        def teardown(self):
            super().teardown()
            checks.append(self.promises.checks)

    limits = settings(
        max_examples=sequences,
        stateful_step_count=_STEPS,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        derandomize=False,
        deadline=None,
        database=None,
    )
    run_state_machine_as_test(seed(number)(lambda: Counted(system, only)), settings=limits)
    return checks
