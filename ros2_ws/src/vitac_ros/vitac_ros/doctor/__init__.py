"""Checks a rig and its computer, and says how to fix what is wrong. It moves nothing."""

from collections.abc import Iterator
from pathlib import Path

from vitac_bringup.rigs import load_rig
from vitac_ros.doctor import arms, computer
from vitac_ros.doctor.listening import listen
from vitac_ros.doctor.model_host import model_host
from vitac_ros.doctor.report import Check, Report
from vitac_ros.graph import check_drivers
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Provenance

__all__ = ["Check", "Report", "examine"]


def examine(rig: Rig | str | Path, out: str | Path = ".", seconds: float = 3.0) -> Report:
    """`out` is where episodes will go, and `seconds` how long rates are measured."""
    rig = load_rig(rig)
    check_drivers(rig)
    heard, bytes_per_s = listen(rig, seconds)
    return Report(
        [
            *arms.arm(rig),
            *arms.leader(rig),
            *heard,
            *model_host(rig),
            *computer.real_time(rig),
            computer.shared_memory(rig),
            computer.disk(Path(out), bytes_per_s),
            *_calibration(rig),
        ]
    )


def _calibration(rig: Rig) -> Iterator[Check]:
    for role, stream in rig.streams.items():
        if stream.driver == "twin":
            continue
        if stream.kind == "camera":
            fix = f"`vitac calibrate capture RIG --camera {role} --out DIR`, then `solve`"
            yield _result(
                f"{role} pose", stream.calibrated.get("pose"), stream.parent_T_camera, fix
            )
        fix = f"`vitac calibrate latency RIG{' --taps' * (stream.kind == 'tactile')}`"
        yield _result(f"{role} latency", stream.calibrated.get("latency"), stream.latency_s, fix)


def _result(name: str, source: Provenance | None, value: object, fix: str) -> Check:
    """Recording works without calibration, so its absence is only a warning."""
    if source:
        return Check(name, "ok", f"calibrated on {source.date:%Y-%m-%d} ({source.method})")
    if value:
        return Check(name, "ok", "given in the rig file")
    return Check(name, "warning", f"is not calibrated; run {fix}")
