"""The bar chart in docs/performance.md."""

from pathlib import Path

COLOURS = ("#d9480f", "#1c7ed6", "#37b24d", "#ae3ec9", "#f59f00", "#495057")


def draw_chart(table: dict[tuple[str, str], dict[str, float]], path: Path) -> None:
    """A panel for each vocabulary. `table` maps vocabulary and corpus to each tokenizer's MB/s."""
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tokenmill"})
    models, corpora = (list(dict.fromkeys(column)) for column in zip(*table, strict=True))
    tools = list(next(iter(table.values())))
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    panels = figure.subplots(1, len(models), sharey=True, squeeze=False)[0]
    for model, panel in zip(models, panels, strict=True):
        for index, (tool, colour) in enumerate(zip(tools, COLOURS, strict=True)):
            places = [group + (index - 2.5) * 0.14 for group in range(len(corpora))]
            panel.bar(places, [table[model, corpus][tool] for corpus in corpora], 0.14, label=tool, color=colour)
        panel.set_title(model)
        panel.set_xticks(range(len(corpora)), corpora)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("MB of JSONL per second, one core")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(tools), frameon=False)
    figure.savefig(path, metadata={"Date": None})
