"""The part of xensesdk that ViTac calls, with the signatures of 2.2.2."""

import os
import time
from enum import Enum

import bench

__version__ = "fake"
print("the real one prints too")
NAMES = "Rectify Difference TimeStamp" + " CaptureTimeStamp" * (not bench.state().get("old_xense"))


class Sensor:
    OutputType = Enum("OutputType", NAMES)

    @staticmethod
    def scanSerialNumber():
        return {serial: n for n, serial in enumerate(bench.state().get("gels", ["OG000123"]))}

    @classmethod
    def create(cls, cam_id=None, config_path=None, *, rectify_size=None, disable_infer=None):
        if cam_id not in cls.scanSerialNumber():
            raise ValueError("Bad serial number")
        sensor = cls()
        sensor.serial, sensor.size, sensor.stamp_s = cam_id, rectify_size, 0.0
        return sensor

    def selectSensorInfo(self, *types):
        fault = bench.state().get("xense")
        if fault == "raises":
            raise RuntimeError("the bus is gone")
        if fault == "crashes":
            os._exit(3)
        if fault == "none" or self.serial not in self.scanSerialNumber():
            return (None,) * len(types)
        if fault != "frozen":
            self.stamp_s = time.time() // (1 / 30) / 30
        stamp_s = self.stamp_s % 1000 if fault == "own clock" else self.stamp_s
        rectify = self.OutputType.Rectify
        return tuple(bench.picture(*self.size) if t == rectify else stamp_s for t in types)

    def release(self):
        bench.note("xense-release")
