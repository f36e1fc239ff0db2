from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter


def plot_learning_curve(
    history: list[dict[str, float]], metric: str, unit: str, title: str
) -> Figure:
    """A validation metric against training time, from the ``history`` of ``metrics.json``."""
    figure = Figure(figsize=(5.5, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    values = [point[metric] for point in history]
    axes.plot([point["seconds"] / 60 for point in history], values, marker="o")
    axes.set(xlabel="Minutes of training", ylabel=f"Validation {metric} ({unit})", title=title)
    axes.set_xlim(left=0)
    if max(values) > 4 * min(values) > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    return figure
