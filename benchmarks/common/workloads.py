"""The models and fleets that are measured."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    title: str
    layers: int
    experts: int
    top_k: int
    ranks: int = 128
    replica_ranks: int = 8
    plan_size: tuple[int, int] = (72, 288)  # GPUs and slots
    raw_minutes: int = 3  # of stored windows. Copies of their rollups fill the rest of an hour,
    days: int = 0  # and this many days before it
    decisions: int = 2000  # in the routing cache,
    dimensions: int = 384  # with embeddings of this length

    def scaled(self, amount):
        """`amount` is for a usual fleet, of 128 ranks."""
        return max(1, amount * self.ranks // 128)

    def shrunk(self):
        """Large enough only to show that every case works."""
        days = min(self.days, 2)
        return replace(self, layers=4, ranks=8, replica_ranks=4, raw_minutes=1, days=days, decisions=100)


WORKLOADS = {
    "mixtral": Workload("Mixtral: 32 x 8, 128 ranks", 32, 8, 2, replica_ranks=4, plan_size=(4, 12)),
    "kimi": Workload(
        "Kimi K2: 60 x 384, 128 ranks", 60, 384, 8, replica_ranks=16, plan_size=(48, 432), dimensions=1536
    ),
    "tenfold": Workload(
        "Ten fleets: 58 x 256, 1,280 ranks", 58, 256, 8, 1280, 32, raw_minutes=1, decisions=10_000
    ),
    # The sizes that the goals were set for. It takes longer than the others together.
    "usual": Workload("Usual: 58 x 256, 128 ranks", 58, 256, 8, raw_minutes=58, days=14, decisions=100_000),
}
USUAL = WORKLOADS["usual"]
