"""Chooses a regression's terms: screening, forms, selection and interactions, in that order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from pancrisk.errors import InputError, format_suggestion
from pancrisk.fitting.curves import build_power_terms, build_spline_terms, compute_curve_bounds
from pancrisk.fitting.imputation import ImputedDataset
from pancrisk.fitting.indicators import build_indicator_terms
from pancrisk.fitting.learner_result import Detail, PredictorStatistic
from pancrisk.fitting.regression.pooled import fit_pooled
from pancrisk.fitting.terms import Term, build_linear_terms, compute_shift_and_scale, get_formulas
from pancrisk.fitting.training import TrainingData
from pancrisk.fitting.variables import Variable
from pancrisk.spec.learners import Forms, Interactions, Regression, Screen, Selection
from pancrisk.stats import regression
from pancrisk.stats.missing import pooled_wald
from pancrisk.utils.parallel import map_threads
from pancrisk.utils.typing import Floats

OutcomeFactory = Callable[[ImputedDataset, Floats | None], regression.Outcome]
"""Creates a regression family's outcome from the data and each row's cluster."""


@dataclass(slots=True)
class TermSelection:
    by_variable: dict[str, list[Term]]
    indicators: dict[str, Term]
    """By predictor. An indicator is screened and selected together with its predictor."""
    products: list[Term] = field(default_factory=list)
    has_form_search: bool = False
    selection_count: int = 0
    untested_pairs: list[Sequence[str]] = field(default_factory=list)
    predictor_statistics: dict[PredictorStatistic, dict[str, float]] = field(default_factory=dict)
    details: dict[str, Detail] = field(default_factory=dict)

    @property
    def terms(self) -> list[Term]:
        groups = self.add_indicators(self.by_variable)
        return [term for terms in groups.values() for term in terms] + self.products

    def add_indicators(self, groups: dict[str, list[Term]]) -> dict[str, list[Term]]:
        return {
            name: [*terms, self.indicators[name]] if name in self.indicators else terms
            for name, terms in groups.items()
        }

    def retain_predictors(self, names: Sequence[str]) -> None:
        self.by_variable = {
            name: predictor_terms
            for name, predictor_terms in self.by_variable.items()
            if name in names
        }


def choose_terms(
    training: TrainingData,
    candidates: Sequence[str],
    options: Regression,
    create_outcome: OutcomeFactory,
    deployed_data: ImputedDataset | None = None,
) -> TermSelection:
    """Select the terms of `candidates`. `deployed_data` replaces the imputed search rows."""
    selection = TermSelection(
        {name: build_linear_terms(training.variables[name]) for name in candidates},
        {term.variables[0]: term for term in build_indicator_terms(training, candidates)},
    )
    if splines := options.splines:
        table = (deployed_data or training.impute_search_rows()).original
        for name in candidates:
            selection.by_variable[name] = build_spline_terms(
                training.variables[name],
                table[name].to_floats(),
                splines.knots,
                log_skewed=splines.log_skewed,
            )
    if not (options.screen or options.forms or options.selection or options.interactions):
        return selection
    adjusters = (
        [training.get_variable(name) for name in options.screen.adjust] if options.screen else []
    )
    data = deployed_data or training.impute_search_rows([adjuster.name for adjuster in adjusters])
    clusters = training.get_clusters(options.cluster)
    outcome = create_outcome(data, None if clusters is None else clusters[data.row_indices])
    unselected = dict(selection.by_variable)
    search = _Search(training, data, outcome, selection, {*training.forced, *options.forced})
    if options.screen:
        search.screen(options.screen, adjusters)
    if options.forms and selection.by_variable:
        search.select_forms(options.forms)
        unselected |= selection.by_variable
    if options.selection and selection.by_variable:
        search.select(options.selection)
    if options.interactions:
        search.test_interactions(options.interactions, unselected)
    return selection


@dataclass(frozen=True, slots=True)
class _Search:
    training: TrainingData
    data: ImputedDataset
    outcome: regression.Outcome
    selection: TermSelection
    forced: set[str]

    def build_design(
        self, imputation: int, terms: dict[str, list[Term]]
    ) -> tuple[Floats, list[list[int]]]:
        """Return the design matrix of `terms`, and the column indices of each variable."""
        ends = np.cumsum([0, *map(len, terms.values())])
        groups = [list(range(ends[index], ends[index + 1])) for index in range(len(terms))]
        flat = [term for predictor_terms in terms.values() for term in predictor_terms]
        return self.data.build_matrix(imputation, get_formulas(flat)), groups

    def screen(self, rules: Screen, adjusters: Sequence[Variable]) -> None:
        terms = self.selection.add_indicators(self.selection.by_variable)
        terms |= {adjuster.name: build_linear_terms(adjuster) for adjuster in adjusters}
        names = list(terms)
        adjust = [names.index(adjuster.name) for adjuster in adjusters]

        def test(imputation: int) -> Floats:
            x, groups = self.build_design(imputation, terms)
            return regression.univariable_screen(self.outcome, x, groups, adjust=adjust)

        medians = np.median(
            map_threads(test, range(self.data.count_imputations(names))), axis=0
        ).tolist()
        p = dict(zip(names, medians, strict=True))
        tested = [name for name in self.selection.by_variable if name not in rules.adjust]
        self.selection.predictor_statistics[PredictorStatistic.SCREENING_P] = {
            name: p[name] for name in tested
        }
        self.selection.retain_predictors(
            [name for name in names if p[name] < rules.p or name in self.forced]
        )

    def select_forms(self, rules: Forms) -> None:
        terms = self.selection.by_variable
        variables = [self.training.variables[name] for name in terms]
        indicators = {
            t.label: [t] for name, t in self.selection.indicators.items() if name in terms
        }
        x, groups = self.build_design(0, terms | indicators)
        continuous, bounds = {}, {}
        for index, variable in enumerate(variables):
            values = self.data.original[variable.name].to_floats()
            if limits := compute_curve_bounds(variable, values, self.data.outcome.event == 1):
                x[:, groups[index][0]] = x[:, groups[index][0]].clip(*limits)
                continuous[index], bounds[index] = compute_shift_and_scale(variable), limits
        result = regression.fractional_polynomials(
            self.outcome, x, groups, continuous=continuous, degree=rules.degree, alpha=rules.p
        )
        for index in continuous:
            powers = result.powers[index] or [1]
            terms[variables[index].name] = build_power_terms(
                variables[index], powers, bounds[index]
            )
        self.selection.has_form_search = True

    def select(self, rules: Selection) -> None:
        terms = self.selection.add_indicators(self.selection.by_variable)
        names, kinds = list(terms), [self.training.variables[name].kind for name in terms]

        def find_retained(imputation: int) -> list[bool]:
            result = regression.backward_stepwise(
                self.outcome,
                *self.build_design(imputation, terms),
                forced=[index for index, name in enumerate(names) if name in self.forced],
                remove=rules.p_remove,
                enter=rules.p_enter,
                ratio_outside=rules.ratio_outside,
                ratio_groups=[index for index, kind in enumerate(kinds) if kind != "number"],
            )
            return [index in result.kept for index in range(len(names))]

        count = self.data.count_imputations(names)
        votes = dict(
            zip(
                names,
                np.mean(map_threads(find_retained, range(count)), axis=0).tolist(),
                strict=True,
            )
        )
        self.selection.retain_predictors(
            [name for name in names if votes[name] >= rules.votes - 1e-9]
        )
        self.selection.selection_count = count
        if count > 1:
            self.selection.predictor_statistics[PredictorStatistic.SELECTION_PROPORTION] = votes

    def test_interactions(self, rules: Interactions, terms: dict[str, list[Term]]) -> None:
        """Test each pair. `terms` has every usable candidate, whether it was selected or not."""
        selected = self.selection.terms
        for pair in rules.pairs:
            for name in pair:
                if name not in self.training.variables and not self.training.in_resample:
                    hint = format_suggestion(name, self.training.variables)
                    raise InputError(
                        f"interactions names {name!r}, which is not a candidate.{hint}"
                    )
            if not terms.keys() >= set(pair):
                self.selection.untested_pairs.append(pair)
                continue
            added = {name: terms[name] for name in pair}
            main = [*selected, *chain.from_iterable(self.selection.add_indicators(added).values())]
            products = [term.multiply(other) for term in terms[pair[0]] for other in terms[pair[1]]]
            fitted = fit_pooled(self.data, self.outcome, [*dict.fromkeys(main), *products])
            tested = [
                fitted.baseline_term_count + index
                for index, t in enumerate(fitted.terms)
                if t in products
            ]
            estimates, covariances = [f.coef for f in fitted.fits], [f.cov for f in fitted.fits]
            p = pooled_wald(np.array(estimates), np.array(covariances), tested).p if tested else 1.0
            self.selection.details[f"Interaction of {pair[0]} and {pair[1]}, p"] = Detail(p, "p")
            if p < rules.p or rules.p == 1:
                self.selection.by_variable |= added
                self.selection.products += products
