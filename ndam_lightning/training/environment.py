"""The Lightning cluster environment of processes that are already connected."""

import os

from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment

from ndam_lightning.support.distributed import DistributedContext


class ConnectedEnvironment(ClusterEnvironment):
    """Tells a Trainer that its processes exist, so that it starts none and ignores other launchers' variables."""

    def __init__(self, context: DistributedContext) -> None:
        self._context = context

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return os.environ.get("MASTER_ADDR", "localhost")

    @property
    def main_port(self) -> int:
        return int(os.environ.get("MASTER_PORT", 0))

    @staticmethod
    def detect() -> bool:
        return False

    def world_size(self) -> int:
        return self._context.world_size

    def global_rank(self) -> int:
        return self._context.rank

    def local_rank(self) -> int:
        return self._context.local_rank

    def node_rank(self) -> int:
        return self._context.rank // self._context.local_world_size

    def set_world_size(self, size: int) -> None:
        pass

    def set_global_rank(self, rank: int) -> None:
        pass
