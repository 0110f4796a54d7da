"""The steps of `prediabetes`, as an analyst would script them with the fastest Python libraries.

scikit-learn imputes and fits (its Newton solver is the fastest logistic peer). The script takes the
same short cuts as pancrisk: searches on a sample of non-cases, forms chosen on one imputation,
bootstrap rows as weights, warm starts, and resamples in parallel. Like pancrisk, it adds
missing-value indicators and cross-validates a ridge penalty.
"""

import warnings
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from lifelines import KaplanMeierFitter, NelsonAalenFitter
from scipy.special import chdtrc, expit
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold

HORIZON, CONTROLS = 1095, 30
POWERS = (-2, -1, -0.5, 0, 0.5, 1, 2, 3)
PAIRS = (("bmi", "ppi"), ("bmi", "total_cholesterol"))
PRIOR_SDS = np.geomspace(0.03, 1.5, 14)
MIN_INDICATOR_CASES, MIN_COLUMN_SCALE = 5, 0.25


def validated_auc(path, candidates, *, imputations, in_resamples, resamples):
    frame = pd.read_parquet(path)
    frame["sex"] = frame["sex"] == "male"
    frame["smoking"] = frame["smoking"].astype("category").cat.codes.replace(-1, np.nan)
    frame = frame[[*candidates, "years_registered", "event", "time"]].astype(float)
    frame["case"] = (frame.event == 1) & (frame.time <= HORIZON)
    frame["known"] = _censoring_weights(frame)
    hazard = NelsonAalenFitter().fit(frame.time, frame.event == 1)
    frame["hazard"] = hazard.cumulative_hazard_at_times(frame.time).to_numpy()
    frame["died"] = frame.event == 2

    def one(seed):
        """Seed 0 is the model itself; any other, a resample's optimism."""
        warnings.simplefilter("ignore")
        random = np.random.default_rng(seed)
        drawn = np.bincount(random.integers(len(frame), size=len(frame)), minlength=len(frame))
        drawn = drawn if seed else np.ones(len(frame))
        rows = frame.assign(weight=frame.known * drawn)[drawn > 0]
        risk = _recipe(rows, candidates, in_resamples if seed else imputations, random)(frame)
        seen = roc_auc_score(frame.case, risk, sample_weight=frame.known * drawn)
        return seen - roc_auc_score(frame.case, risk, sample_weight=frame.known) if seed else seen

    apparent, *optimism = Parallel(n_jobs=-1)(delayed(one)(seed) for seed in range(resamples + 1))
    return apparent - np.mean(optimism)


def _censoring_weights(frame):
    lost = (frame.event == 0) & (frame.time < HORIZON)
    staying = KaplanMeierFitter().fit(frame.time, lost)
    return ~lost / staying.survival_function_at_times(frame.time.clip(1, HORIZON) - 1).to_numpy()


def _recipe(rows, candidates, count, random):
    """A function from people to their risks."""
    names = [n for n in candidates if rows[n].isna().mean() < 0.6 and rows[n].nunique() > 1]
    cases, others = rows[rows.case], rows[~rows.case]
    controls = others.sample(min(CONTROLS * len(cases), len(others)), random_state=random)
    sample = pd.concat(
        [cases, controls.assign(weight=controls.weight * len(others) / len(controls))]
    )
    sets = _impute(sample, [*names, "years_registered"], count, random)
    forms = dict.fromkeys(names, (1,))

    missing_counts = rows[names].isna().mean() * len(cases)
    incomplete = set(missing_counts.index[missing_counts >= MIN_INDICATOR_CASES])

    def design(data, chosen, original=sample):
        """Return each predictor's terms. Any indicator is its last column."""
        return {
            name: np.column_stack(
                [_terms(data[name], forms[name], rows[name])]
                + ([original[name].isna()] if name in incomplete else [])
            )
            for name in chosen
        }

    def screened(name):
        both = (design(data, [name]) | {"": data[["years_registered"]]} for data in sets)
        return np.median([_Fit(terms, sample).wald()[name] for terms in both]) < 0.25

    names = list(filter(screened, names))
    _choose_forms(design(sets[0], names), forms, sets[0], rows, sample)
    votes = [_stepwise(design(imputed_frame, names), sample) for imputed_frame in sets]
    names = [name for name in names if np.mean([name in kept for kept in votes]) >= 0.5]
    products = [
        pair
        for pair in PAIRS
        if set(pair) <= set(names)
        and np.median([_Fit(_with([pair], design(d, names)), sample).wald()[pair] for d in sets])
        < 0.05
    ]

    def build_matrix(data, original):
        return np.hstack([*_with(products, design(data, names, original)).values()])

    x = build_matrix(sets[0], sample)
    mean, scale = x.mean(axis=0), x.std(axis=0)
    scale = np.where(np.isin(x, (0, 1)).all(axis=0), scale.clip(MIN_COLUMN_SCALE), scale)
    ridge = _tune_ridge((x - mean) / scale, sample)
    fits = (
        ridge.fit((build_matrix(data, rows) - mean) / scale, rows.case, sample_weight=rows.weight)
        for data in _impute(rows, names, count, random)
    )
    coef = np.mean([np.append(fit.intercept_, fit.coef_) for fit in fits], axis=0)
    filler = IterativeImputer(LinearRegression(), max_iter=1, skip_complete=True)
    filler.fit(rows[names][:20_000])

    def predict(people):
        filled = pd.DataFrame(filler.transform(people[names]), columns=names)
        return expit(coef[0] + (build_matrix(filled, people) - mean) / scale @ coef[1:])

    return predict


def _tune_ridge(x, sample):
    """Return a solver at the penalty with the least deviance in 5-fold cross-validation."""
    y, weight = sample.case.to_numpy(), sample.weight.to_numpy()
    folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(x, y))
    solvers = [LogisticRegression(solver="newton-cholesky", warm_start=True) for _ in folds]
    precisions, deviances = weight[y].mean() / PRIOR_SDS**2, []
    for precision in precisions:
        risk = np.empty(len(y))
        for solver, (train, test) in zip(solvers, folds, strict=True):
            solver.set_params(alpha=precision / weight[train].sum())
            solver.fit(x[train], y[train], sample_weight=weight[train])
            risk[test] = solver.predict_proba(x[test])[:, 1]
        deviances.append(log_loss(y, risk, sample_weight=weight))
        if len(deviances) - np.argmin(deviances) > 3:
            break
    return solvers[0].set_params(alpha=precisions[np.argmin(deviances)] / weight.sum())


def _impute(rows, names, count, random):
    data = rows[[*names, "case", "hazard", "died"]].astype(float)
    if not data.isna().any(axis=None):
        return [data]
    return [
        IterativeImputer(
            sample_posterior=True,
            max_iter=5 if data.isna().any().sum() > 1 else 1,
            n_nearest_features=28,
            skip_complete=True,
            random_state=int(random.integers(2**31)),
        )
        .set_output(transform="pandas")
        .fit_transform(data)
        for _ in range(count)
    ]


def _terms(values, powers, seen):
    if powers == (1,):
        return values.to_numpy()[:, None]
    low, high = seen.min(), seen.max()
    z = (values.clip(low, high).to_numpy() + (0 if low > 0 else 1 - low)) / (high - low) * 10
    first, last = (np.log(z) if power == 0 else z**power for power in (powers[0], powers[-1]))
    second = [first * np.log(z) if powers[0] == powers[-1] else last] * (len(powers) - 1)
    return np.column_stack([first, *second])


def _with(pairs, terms):
    return terms | {(a, b): terms[a][:, :1] * terms[b][:, :1] for a, b in pairs}


class _Fit:
    def __init__(self, terms, rows, solver=None):
        self.terms, self.y, self.weight = terms, rows.case.to_numpy(), rows.weight.to_numpy()
        x = np.hstack([np.ones((len(rows), 1)), *terms.values()])
        self.scale = np.abs(x).mean(axis=0) + 1e-12
        self.x = x / self.scale
        solver = (solver or _solver()).fit(self.x, self.y, sample_weight=self.weight)
        self.coef, self.risk = solver.coef_[0] / self.scale, expit(self.x @ solver.coef_[0])

    def deviance(self):
        return 2 * log_loss(self.y, self.risk, sample_weight=self.weight, normalize=False)

    def wald(self):
        """Each group's p-value, from the sandwich that the sampling calls for."""
        x, risk = self.x, self.risk
        bread = np.linalg.pinv(x.T @ (x * (self.weight * risk * (1 - risk))[:, None]))
        scores = x * (self.weight * (self.y - risk))[:, None]
        cov, coef, p, offset = bread @ scores.T @ scores @ bread, self.coef * self.scale, {}, 1
        for name, columns in self.terms.items():
            term_slice = slice(offset, offset := offset + columns.shape[1])
            p[name] = chdtrc(
                columns.shape[1],
                coef[term_slice] @ np.linalg.pinv(cov[term_slice, term_slice]) @ coef[term_slice],
            )
        return p


def _solver():
    return LogisticRegression(
        alpha=0, solver="newton-cholesky", fit_intercept=False, warm_start=True
    )


def _choose_forms(terms, forms, data, rows, sample):
    """The closed test, cycling until no form changes."""
    indicators = {name: columns[:, 1:] for name, columns in terms.items()}

    def build_terms(name, powers):
        return np.hstack([_terms(data[name], powers, rows[name]), indicators[name]])

    for _ in range(5):
        before = dict(forms)
        for name in [term for term in terms if rows[term].nunique() >= 6]:
            best = []
            for tried in ([(1,)], [(p,) for p in POWERS], combinations_with_replacement(POWERS, 2)):
                solver = _solver()
                fits = (
                    (_Fit(terms | {name: build_terms(name, powers)}, sample, solver), powers)
                    for powers in tried
                )
                best.append(min((fit.deviance(), powers) for fit, powers in fits))
            linear, first, second = best
            chosen = second if chdtrc(2, first[0] - second[0]) < 0.05 else first
            forms[name] = (chosen if chdtrc(3, linear[0] - second[0]) < 0.05 else linear)[1]
            terms[name] = build_terms(name, forms[name])
        if forms == before:
            return


def _stepwise(terms, sample):
    kept, tried = dict(terms), set()
    while kept:
        p = _Fit(kept, sample).wald()
        if p[worst := max(p, key=p.get)] > 0.05:
            del kept[worst]
            continue
        out = [name for name in terms if name not in kept and name not in tried]
        back = {name: _Fit(kept | {name: terms[name]}, sample).wald()[name] for name in out}
        if not back or back[best := min(back, key=back.get)] >= 0.001:
            break
        kept[best] = terms[best]
        tried.add(best)
    return kept
