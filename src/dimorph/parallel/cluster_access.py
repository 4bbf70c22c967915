"""Connects to a Dask cluster, and imports Dask only then."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from dimorph.errors import InputError

if TYPE_CHECKING:
    from dimorph.parallel.cluster import Cluster


@contextmanager
def connected(scheduler: Any) -> Iterator[Cluster | None]:
    """Gives the cluster behind a Dask address or Client, or None for no scheduler."""
    if scheduler is None:
        yield None
        return
    try:
        import distributed  # noqa: F401
    except ImportError:
        raise InputError("a scheduler needs Dask: pip install 'dimorph[cluster]'") from None
    from dimorph.parallel.cluster import Cluster

    with Cluster(scheduler) as cluster:
        yield cluster
