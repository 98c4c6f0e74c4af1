"""Format a lowered graph as a table, for `darkcl info`."""

from darkcl.compiler.lowering import LoweredGraph
from darkcl.runtime.memory_plan import plan_memory


def format_launch_table(lowered_graph: LoweredGraph) -> str:
    """List the layers and the kernel of each launch, and the device memory of one forward pass."""
    launches = lowered_graph.run_launches
    mebibytes = plan_memory(launches).total_bytes / 2**20
    precision = lowered_graph.precision.name
    lines = [f"{'layers':>12}  kernel"]
    lines += [f"{launch.label:>12}  {launch.entry}" for launch in launches]
    lines.append(f"{len(launches)} launches, {mebibytes:.1f} MiB of device memory at {precision}")
    return "\n".join(lines)
