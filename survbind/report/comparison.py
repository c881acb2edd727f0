"""A comparison's table, as Markdown, LaTeX and a page."""

import re
from dataclasses import dataclass
from unicodedata import lookup

from matplotlib.figure import Figure

from survbind.metrics.bootstrap import Metrics
from survbind.report.figures import BLUE, MUTED, styled
from survbind.report.wording import format_metric

Compared = dict[str, dict[str, Metrics]]
"""For each endpoint and model, its metrics and their differences from the first model's."""

_SURVIVAL = {"c_index": "C-index", "integrated_brier": "Integrated Brier"}
_REPORTS = {"bleu_4": "BLEU-4", "rouge_l": "ROUGE-L", "cider": "CIDEr", "rules_f1": "Finding F1"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}
# pdfLaTeX stops at these, which the names of ablations often have.
_GREEK = "alpha beta gamma delta epsilon eta theta kappa mu rho sigma tau phi omega"
_LATEX |= {lookup(f"greek small letter {name}"): f"$\\{name}$" for name in _GREEK.split()}
_LATEX |= {"λ": r"$\lambda$", "Δ": r"$\Delta$", "≤": r"$\leq$", "≥": r"$\geq$"}


@dataclass(frozen=True)
class Block:
    """The rows of one endpoint and one kind of metric. The first cell of a row names its model."""

    title: str
    header: list[str]
    rows: list[list[str]]


def blocks_of(compared: Compared) -> list[Block]:
    blocks = []
    for endpoint, models in compared.items():
        for kind, labels in (("Survival", _SURVIVAL), ("Reports", _REPORTS)):
            names = [name for name in labels if any(name in own for own in models.values())]
            scored = {model: own for model, own in models.items() if own.keys() & set(names)}
            if not scored:
                continue
            counts = next(own[name] for own in scored.values() for name in names if name in own)
            events = f", {counts['events']} events" if "events" in counts else ""
            title = endpoint if kind == "Survival" and endpoint else f"{kind} {endpoint}".strip()
            header = [cell for name in names for cell in (labels[name], "Difference")]
            rows = [
                [model, *(cell for name in names for cell in _cells(own, name))]
                for model, own in scored.items()
            ]
            blocks.append(
                Block(f"{title}: {counts['patients']} patients{events}", ["Model", *header], rows)
            )
    return blocks


def as_markdown(blocks: list[Block], caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_<>\[\]|$&~])", r"\\\1", " ".join(text.split()))

    parts = []
    for block in blocks:
        rows = [block.header, ["---"] * len(block.header), *block.rows]
        lines = ["| " + " | ".join(map(escaped, row)) + " |" for row in rows]
        parts.append(f"**{escaped(block.title)}**\n\n" + "\n".join(lines))
    return "\n\n".join([*parts, escaped(caption)]) + "\n"


def as_latex(blocks: list[Block], caption: str) -> str:
    def escaped(text: str) -> str:
        text = text.translate(str.maketrans(_LATEX))
        return re.sub(r"(?<![\w])-(?=\d)", "$-$", " ".join(text.split()))

    lines = [r"% Needs \usepackage{booktabs,adjustbox}"]
    for block in blocks:
        header, *rows = (" & ".join(map(escaped, r)) + r" \\" for r in [block.header, *block.rows])
        lines += [
            r"\begin{table*}\centering",
            rf"\caption{{{escaped(block.title)}. {escaped(caption)}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{l{'r' * (len(block.header) - 1)}}}\toprule",
            header + r" \midrule",
            *rows,
            r"\bottomrule\end{tabular}\end{adjustbox}\end{table*}",
            "",
        ]
    return "\n".join(lines)


def differences_figure(compared: Compared) -> Figure | None:
    """Each model's C-index minus the first's, with its interval: a panel for each endpoint."""
    key = "c_index_difference"
    panels = {
        endpoint: gaps
        for endpoint, models in compared.items()
        if (gaps := {model: own[key] for model, own in models.items() if key in own})
    }
    if not panels:
        return None
    with styled():
        height = 1.0 + 0.28 * max(map(len, panels.values()))
        figure = Figure((9, height), layout="constrained")
        axes = figure.subplots(1, len(panels), squeeze=False, sharex=True, sharey=True)[0]
        for panel, (endpoint, gaps) in zip(axes, panels.items(), strict=True):
            panel.axvline(0, color=MUTED, linewidth=0.8)
            for row, gap in enumerate(gaps.values()):
                panel.plot([gap["low"], gap["high"]], [-row, -row], color=BLUE)
                panel.plot(gap["value"], -row, "o", color=BLUE)
            panel.set_yticks(range(0, -len(gaps), -1), [model[:40] for model in gaps])
            panel.set(title=endpoint, xlabel="C-index minus the first row's")
            panel.set_ylim(0.5 - len(gaps), 0.5)
    return figure


def _cells(metrics: Metrics, name: str) -> list[str]:
    styles = {name: ".3f", f"{name}_difference": "+.3f"}
    return [format_metric(metrics[n], style) if n in metrics else "" for n, style in styles.items()]
