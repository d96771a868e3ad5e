import numpy as np

from twin_rigs import twin_rig
from vitac_bringup.twin.twin import Twin


def test_a_twin_sees_the_same_after_another_has_drawn():
    one, other = Twin(twin_rig(), "cuboid"), Twin(twin_rig(), "charger")
    alone = one.reset(0).images
    one.reset(1)
    other.reset(0)
    for role, image in one.reset(0).images.items():
        assert np.array_equal(image, alone[role]), role
