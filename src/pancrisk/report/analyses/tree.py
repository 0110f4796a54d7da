"""A fitted tree, or one tree of a forest, drawn and written out as a rule."""

from collections.abc import Mapping
from dataclasses import dataclass

from pancrisk.core.normalization import to_sentence_case
from pancrisk.document.blocks import Block, Figure, Paragraph, ReportTable, Row, Section, Verbatim
from pancrisk.document.cells import Cell, Count, Number, drop_interval, make_scaled_cell
from pancrisk.document.charts import Node, Phrase, TreeDiagram
from pancrisk.errors import InputError
from pancrisk.evaluation.results import ModelEvaluation
from pancrisk.model.schema import MAX_TREE_DEPTH, TreeEnsembleStep
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.subgroups import compute_group_masks
from pancrisk.report.analyses._branches import Branch, build_branches
from pancrisk.report.denominators import format_denominator
from pancrisk.spec.analyses import TreeOptions
from pancrisk.utils.typing import Bools

_FOREST_DEPTH = 3


def build_tree_section(run: StudyRun, options: TreeOptions) -> Section:
    evaluation = run.get_model(options.model, ("tree", "forest"))
    model = evaluation.fitted_model.model
    step = next((item for item in model.steps if isinstance(item, TreeEnsembleStep)), None)
    if step is None or options.number > len(step.trees):
        raise InputError(f"The {model.name} model has no tree number {options.number}.")
    is_single_tree = model.kind == "tree"
    depth = options.depth or (MAX_TREE_DEPTH if is_single_tree else _FOREST_DEPTH)
    root = build_branches(model, step, step.trees[options.number - 1], run.sample.source, depth)
    by_date = run.evaluation.scheme == "by-date"
    evaluation_sample = run.held_out_sample if by_date else run.apparent_sample
    outcomes = compute_group_masks(evaluation_sample, options.outcomes) if options.outcomes else {}
    renderer = _TreeRenderer(run, evaluation, evaluation_sample, outcomes, is_single_tree)

    title = "The tree" if is_single_tree else f"Tree {options.number} of the forest"
    note = (
        "People and observed risks are those of the later period, which was held out. "
        if by_date
        else "Observed risks are those of the people to whom it was fitted, so they are optimistic. "
    )
    note += (
        "Predicted is the tree's risk, from development."
        if is_single_tree
        else "Predicted is the whole forest's mean risk for those people."
    )
    if any(item.value is None for item in root.iter_leaves()):
        note += f" Only the first {depth} levels of splits are shown."
    name = f"{evaluation_sample.outcome_name}{evaluation_sample.horizon_suffix}"
    blocks: list[Block] = [
        Figure("tree", f"{title}: risk of {name}", [TreeDiagram(renderer.build_node(root))], note),
        renderer.build_leaf_table(root, note),
    ]
    if not root.children:
        blocks.insert(0, Paragraph("The tree has no split: it gives everyone the same risk."))
    elif is_single_tree and all(item.value is not None for item in root.iter_leaves()):
        blocks += [Paragraph("The same tree as a rule:"), Verbatim(renderer.format_rule(root))]
    return Section("tree", title, blocks, denominator=format_denominator(evaluation_sample))


@dataclass(frozen=True, slots=True)
class _TreeRenderer:
    run: StudyRun
    evaluation: ModelEvaluation
    evaluation_sample: AnalysisSample
    outcomes: Mapping[str, Bools]
    is_single_tree: bool

    def get_label(self, name: str) -> str:
        return self.evaluation_sample.get_label(name, unit=True)

    def make_prediction_cell(self, branch: Branch) -> Cell:
        fitted = self.run.apparent_sample if self.is_single_tree else self.evaluation_sample
        rows = fitted.restrict_values(branch.rows)
        if not (row_count := fitted.count_rows(rows)):
            return Number(None)
        risks = fitted.restrict_values(self.evaluation.apparent_risk)[rows]
        if not self.is_single_tree or fitted.take(rows).exact:
            return Number(float(risks.mean()), "percent", [row_count])
        # A single tree's risk is the case proportion of its leaf, which would disclose the counts.
        cases = Count(fitted.count_rows(fitted.cases & rows), row_count)
        return make_scaled_cell(float(risks.mean()), cases, per=Count(row_count))

    def count_outcomes(self, rows: Bools) -> dict[str, Cell]:
        count_rows = self.evaluation_sample.count_rows
        counts = [count_rows(rows & outcome_rows) for outcome_rows in self.outcomes.values()]
        cells = [Count(count, count_rows(rows), counts) for count in counts]
        return dict(zip(map(to_sentence_case, self.outcomes), cells, strict=True))

    def build_node(self, branch: Branch) -> Node:
        rows = self.evaluation_sample.restrict_values(branch.rows)
        lines: list[Phrase] = [
            [
                f"{self.evaluation_sample.unit.capitalize()}: ",
                self.evaluation_sample.take(rows).count,
            ]
        ]
        if rows.any():
            lines.append(
                ["Observed: ", drop_interval(self.evaluation_sample.make_observed_risk_cell(rows))]
            )
        if not branch.children:
            lines.append(["Predicted: ", self.make_prediction_cell(branch)])
            lines += [[f"{label}: ", cell] for label, cell in self.count_outcomes(rows).items()]
        children = [
            (
                child.path[child.split_input].format_condition(self.get_label(child.split_input)),
                self.build_node(child),
            )
            for child in branch.children
            if child.split_input is not None
        ]
        return Node(lines, children)

    def build_leaf_table(self, root: Branch, note: str) -> ReportTable:
        rows: list[Row] = []
        for branch in root.iter_leaves():
            leaf_rows = self.evaluation_sample.restrict_values(branch.rows)
            group, text = (
                self.evaluation_sample.take(leaf_rows),
                "; ".join(branch.format_conditions(self.get_label)),
            )
            observed = (
                self.evaluation_sample.make_observed_risk_cell(leaf_rows)
                if leaf_rows.any()
                else None
            )
            rows.append(
                [
                    text or "Everyone",
                    group.count,
                    group.case_count,
                    observed,
                    self.make_prediction_cell(branch),
                ]
            )
        columns = ["Leaf", "People", "Cases", "Observed risk", "Predicted risk"]
        return ReportTable(
            "leaves", "The leaves", columns, rows, f"{note} Brackets hold 95% intervals."
        )

    def format_rule(self, root: Branch) -> str:
        model, source = self.evaluation.fitted_model.model, self.run.sample.source
        band = model.predict(source, interval=False).band
        assert band is not None
        lines = []
        for index, risk_band in reversed(list(enumerate(model.bands))):
            leaves = [leaf for leaf in root.iter_leaves() if (band[leaf.rows] == index).any()]
            if leaves:
                lines.append(f"The risk of {model.outcome} is {risk_band.name} if")
            for number, leaf in enumerate(leaves):
                text = "\n       and ".join(leaf.format_conditions(self.get_label))
                lines.append(f"{'  or' if number else '    '} {text}")
        return "\n".join(lines)
