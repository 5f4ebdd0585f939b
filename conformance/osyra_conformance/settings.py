"""What one run was asked to do."""

import math
import random
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pytest

WORKER_SEED = "osyra_seed"


@dataclass(frozen=True)
class Profile:
    name: str
    effort: int  # Multiplies the number of generated cases and of racing rounds.
    check_seconds: int  # The limit on a whole check, however lively.

    def includes(self, is_quick: bool) -> bool:
        return is_quick or self.name != "quick"


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("quick", effort=1, check_seconds=300),
        Profile("default", effort=10, check_seconds=600),
        Profile("thorough", effort=100, check_seconds=3600),
    )
}


@dataclass(frozen=True)
class Settings:
    savers: tuple[str, ...] = ("memory", "sqlite")
    profile: Profile = PROFILES["default"]
    seed: int = 0
    call_seconds: float = 15
    report_folder: Path | None = None
    benchmark: bool = False
    budget_median_ms: float = 0.25
    budget_p99_ms: float = 2

    @classmethod
    def from_config(cls, config: pytest.Config) -> Self:
        option = config.option
        if option.osyra_timeout is not None and not 0 < option.osyra_timeout < math.inf:
            raise pytest.UsageError("--osyra-timeout must be a positive number of seconds")
        for budget in (option.osyra_budget_median, option.osyra_budget_p99):
            if budget is not None and not (option.osyra_benchmark and budget > 0):
                raise pytest.UsageError("a budget must be positive, and needs --osyra-benchmark")
        seed = getattr(config, "workerinput", {}).get(WORKER_SEED, option.osyra_seed)
        report = option.osyra_report
        return cls(
            savers=tuple(dict.fromkeys(option.osyra_saver or cls.savers)),
            profile=PROFILES[option.osyra_profile or cls.profile.name],
            seed=random.SystemRandom().randrange(10**6) if seed is None else seed,
            call_seconds=option.osyra_timeout or cls.call_seconds,
            report_folder=config.invocation_params.dir / report if report else None,
            benchmark=option.osyra_benchmark,
            budget_median_ms=option.osyra_budget_median or cls.budget_median_ms,
            budget_p99_ms=option.osyra_budget_p99 or cls.budget_p99_ms,
        )

    def rerun_command(self, spec: str, check_id: str) -> str:
        command = ["pytest", "--osyra-conformance", f"--osyra-saver={spec}"]
        if self.profile != Settings.profile:
            command.append(f"--osyra-profile={self.profile.name}")
        if self.call_seconds != Settings.call_seconds:
            command.append(f"--osyra-timeout={self.call_seconds:g}")
        if self.benchmark:
            command.append("--osyra-benchmark")
            command.append(f"--osyra-budget-median={self.budget_median_ms:g}")
            command.append(f"--osyra-budget-p99={self.budget_p99_ms:g}")
        return shlex.join([*command, f"--osyra-seed={self.seed}", "-k", check_id])
