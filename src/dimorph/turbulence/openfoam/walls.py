"""Friction, pressure, drag and reattachment, from the faces of a case's walls.

The flow runs along x. Stresses and forces are divided by the density, as in simpleFoam.
"""

import numpy as np
from scipy.spatial import KDTree

from dimorph.turbulence.openfoam.reference import Reference
from dimorph.turbulence.tensors import Array

# As monitor.H writes it. The area points out of the fluid, and the shear acts on the wall.
FACE = np.dtype(
    [("patch", float), *((name, float, 3) for name in ("centre", "area", "shear")), ("p", float)]
)
_FACING_X = 0.9  # the cosine beyond which a face, such as a step's, has no shear along x

Faces = np.recarray


def areas(faces: Faces) -> Array:
    """Returns the area of each face."""
    return np.linalg.norm(faces.area, axis=1)


def friction(faces: Faces) -> Array:
    """Returns each face's shear stress, which is negative where the flow runs back."""
    return np.copysign(np.linalg.norm(faces.shear, axis=1), faces.shear[:, 0])


def drag(faces: Faces) -> float:
    """Returns the force of friction and pressure along x."""
    return float(faces.shear[:, 0] @ areas(faces) + faces.p @ faces.area[:, 0])


def bubble(faces: Faces) -> tuple[float, float]:
    """Returns the length and the end of the longest stretch of a patch where the flow runs back.

    Where it nowhere does, the end is the place of least friction, at which a bubble would begin.
    """
    lengthwise = faces[np.abs(faces.area[:, 0]) < _FACING_X * areas(faces)]
    if not len(lengthwise):
        return 0.0, float(faces.centre[0, 0])
    # The mean shear at each x, and the stretches in which it is negative
    x, station = np.unique(lengthwise.centre[:, 0], return_inverse=True)
    shear = np.bincount(station, lengthwise.shear[:, 0]) / np.bincount(station)
    # Padded with zeros, the changes of sign come in pairs: a stretch's first station, and the one
    # after its last.
    starts, ends = np.flatnonzero(np.diff(np.r_[0, shear < 0, 0])).reshape(-1, 2).T
    if not len(starts):
        return 0.0, float(x[shear.argmin()])
    longest = np.argmax(x[ends - 1] - x[starts])
    # The flow reattaches where the shear crosses 0 between the stretch's last station and the next.
    around = slice(ends[longest] - 1, ends[longest] + 1)
    end = float(np.interp(0, shear[around], x[around]))
    return end - x[starts[longest]], end


def at_points(faces: Faces, reference: Reference) -> Array:
    """Returns each of AT_WALLS at each point. Drag and reattachment are the nearest patch's."""
    axes = np.logical_not(reference.absent)
    both = [1, min(2, len(faces))]  # the nearest face and the next
    distances, nearest = KDTree(faces.centre[:, axes]).query(reference.points[:, axes], both)
    # Between two faces, this is linear interpolation.
    shares = distances[:, ::-1] + np.finfo(float).tiny
    shares /= shares.sum(axis=1, keepdims=True)
    local = [(shares * values[nearest]).sum(axis=1) for values in (friction(faces), faces.p)]
    # `patch` is each point's index into `patches`.
    patches, patch = np.unique(faces.patch[nearest[:, 0]], return_inverse=True)
    walls = [faces[faces.patch == number] for number in patches]
    whole = np.array([(drag(wall), bubble(wall)[1]) for wall in walls])
    return np.column_stack([*local, whole[patch]])


def summary(faces: Faces) -> dict[str, float]:
    """Returns the mean size of the friction, the drag and the end of the longest bubble."""
    length, end = max(bubble(faces[faces.patch == number]) for number in np.unique(faces.patch))
    mean_friction = np.average(np.abs(friction(faces)), weights=areas(faces))
    return {
        "friction": mean_friction,
        "drag": drag(faces),
        "reattachment": end if length else np.nan,
    }
