# Writes r_statistics.json: a seeded synthetic data set, and R's statistics on it.
# Run from this directory: Rscript r_statistics.R
library(survival)
library(prodlim)
library(riskRegression)

set.seed(16)
row_count <- 200
horizon <- 24
times <- c(6, 12, 24)
data <- data.frame(
  age = round(rnorm(row_count, 65, 8)),
  flag = rbinom(row_count, 1, 0.35),
  lab = round(rnorm(row_count), 1),
  site = sample(1:8, row_count, TRUE)
)
linear_predictor <- with(data, 0.04 * (age - 65) + 0.7 * flag + 0.5 * lab)
latent_times <- cbind(
  runif(row_count, 2, 70), rexp(row_count, exp(linear_predictor) / 70), rexp(row_count, 1 / 110)
)
data$time <- ceiling(apply(latent_times, 1, min)) # whole months, so that there are ties
data$event <- apply(latent_times, 1, which.min) - 1
data$y <- as.numeric(data$event == 1)
data$risk <- round(plogis(linear_predictor - 1), 2) # rounded, so that there are ties
data$simple_risk <- round(plogis(0.04 * (data$age - 65) - 0.8), 2)
expected <- list(data = data, horizon = horizon, times = times)

# Regression
summarize_fit <- function(fit) {
  list(coef = coef(fit), se = sqrt(diag(vcov(fit))), loglik = as.numeric(logLik(fit)))
}
fit_logistic <- function(formula, rows = data) {
  glm(formula, binomial, rows, control = list(epsilon = 1e-14))
}
expected$logistic <- summarize_fit(fit_logistic(y ~ age + flag + lab))
for (ties in c("efron", "breslow")) {
  fit <- coxph(Surv(time, y) ~ age + flag + lab, data, ties = ties)
  expected$cox[[ties]] <- c(summarize_fit(fit), list(
    robust_se = sqrt(diag(vcov(update(fit, cluster = site)))),
    martingale = residuals(fit),
    zph = cox.zph(fit)$table[, "chisq"]
  ))
}

# Nonparametric survival estimates
for (interval in c("log", "log-log", "plain")) {
  curve <- summary(survfit(Surv(time, y) ~ 1, data, conf.type = interval), times)
  expected$kaplan_meier[[interval]] <- with(curve, cbind(surv, std.err, lower, upper))
}
expected$nelson_aalen <- curve$cumhaz
curve <- summary(survfit(Surv(time, factor(event)) ~ 1, data), times)
expected$aalen_johansen <- cbind(curve$pstate[, 2], curve$std.err[, 2])
expected$log_rank <- survdiff(Surv(time, y) ~ site, data)$chisq
estimate_incidence <- function(rows) {
  summary(survfit(Surv(time, factor(event)) ~ 1, rows, se.fit = FALSE), horizon)$pstate[, 2]
}
leave_one_out <- sapply(seq_len(row_count), function(index) estimate_incidence(data[-index, ]))
expected$pseudo_values <- row_count * estimate_incidence(data) - (row_count - 1) * leave_one_out

# Discrimination and overall accuracy
roc_curves <- lapply(data[c("risk", "simple_risk")], function(risk) {
  pROC::roc(data$y, risk, direction = "<", quiet = TRUE)
})
expected$auc <- c(as.numeric(roc_curves$risk$auc), sqrt(pROC::var(roc_curves$risk)))
expected$auc_difference_p <- pROC::roc.test(roc_curves$risk, roc_curves$simple_risk)$p.value
compute_concordance <- function(...) {
  result <- concordance(Surv(time, y) ~ risk, data, reverse = TRUE, ...)
  c(result$concordance, sqrt(result$var))
}
expected$harrell_c <- compute_concordance()
expected$uno_c <- compute_concordance(timewt = "n/G2", ymax = horizon)
scores <- Score(list(model = data$risk), Hist(time, event) ~ 1, data, times = horizon, cause = 1,
                summary = "ipa", contrasts = FALSE)
expected$auc_at_horizon <- scores$AUC$score$AUC
expected$brier_at_horizon <- scores$Brier$score$Brier[2]
expected$scaled_brier_at_horizon <- scores$Brier$score$IPA[2]

# Calibration
expected$calibration_slope <- coef(summary(fit_logistic(y ~ qlogis(risk))))[2, 1:2]
expected$calibration_intercept <- coef(summary(fit_logistic(y ~ offset(qlogis(risk)))))[1, 1:2]
expected$observed_expected <- estimate_incidence(data) / mean(data$risk)

# Meta-analysis
studies <- data.frame(estimate = round(rnorm(7, 0.8, 0.4), 3), se = round(runif(7, 0.1, 0.25), 3))
expected$studies <- studies
for (method in c("REML", "DL")) {
  fit <- metafor::rma(estimate, sei = se, data = studies, method = method, test = "knha",
                      control = list(threshold = 1e-12))
  expected$meta_analysis[[tolower(method)]] <- with(fit, list(
    estimate = beta[1], se = se, low = ci.lb, high = ci.ub, tau2 = tau2, i2 = I2 / 100, q = QE
  ))
}

# Rubin's rules, on five fits in which 60 values of `lab` are drawn anew
fits <- lapply(1:5, function(imputation) {
  fit_logistic(y ~ age + lab, transform(data, lab = replace(lab, 1:60, sample(lab, 60))))
})
pooled <- mice::pool(mice::as.mira(fits))
expected$rubin <- list(
  estimates = t(sapply(fits, coef)),
  variances = t(sapply(fits, function(fit) diag(vcov(fit)))),
  df_complete = df.residual(fits[[1]]),
  pooled = with(pooled$pooled, list(
    estimate = estimate, se = sqrt(t), df = df, riv = riv, fmi = fmi, p = summary(pooled)$p.value
  ))
)

# Contingency tables, rank tests and exact intervals
two_by_two <- unclass(table(-data$flag, -data$y))
three_by_two <- unclass(table(data$event, data$flag))
expected$tables <- lapply(list(two_by_two, three_by_two), function(counts) {
  list(counts = counts, fisher_p = fisher.test(counts)$p.value,
       chi_squared_p = chisq.test(counts, correct = FALSE)$p.value)
})
for (measure in c("RR", "OR")) {
  effect <- summary(metafor::escalc(measure, ai = two_by_two[1, 1], bi = two_by_two[1, 2],
                                    ci = two_by_two[2, 1], di = two_by_two[2, 2]))
  expected[[measure]] <- exp(c(effect$yi, effect$ci.lb, effect$ci.ub))
}
expected$rank_sum_p <- wilcox.test(lab ~ y, data, exact = FALSE)$p.value
expected$kruskal_wallis_p <- kruskal.test(lab ~ event, data)$p.value
expected$proportion <- as.numeric(binom.test(sum(data$y), row_count)$conf.int)
expected$rate <- as.numeric(poisson.test(sum(data$y), sum(data$time))$conf.int)

# Repeated rows: each person has 1 to 5 rows with one event code, at different times.
person <- rep(1:row_count, 1 + data$site %% 5)
visits <- transform(data[person, ], person = person, weight = 1 + sequence(1 + data$site %% 5) %% 3)
visits$time <- visits$time + 2 * sequence(1 + data$site %% 5)
visits$row <- seq_along(person)
clustered <- list(data = visits[c("person", "weight", "time", "event", "age", "flag", "lab", "site")])
curve <- survfit(Surv(time, y) ~ 1, visits, weight, cluster = person, robust = TRUE)
clustered$kaplan_meier <- with(summary(curve, times), cbind(surv, std.err, lower, upper))
by_person <- coxph(Surv(time, y) ~ flag, visits, cluster = person, ties = "breslow")
by_row <- coxph(Surv(time, y) ~ flag, visits, cluster = row, ties = "breslow")
clustered$log_rank <- drop(by_row$score * by_person$rscore / by_row$rscore)
compute_mean_design_effect <- function(scores, row, person) {
  mean(diag(solve(crossprod(rowsum(scores, row)), crossprod(rowsum(scores, person)))))
}
fit <- coxph(Surv(time, y) ~ factor(site %% 3), visits, ties = "breslow", iter.max = 0)
clustered$three_group_log_rank <- fit$score /
  compute_mean_design_effect(residuals(fit, "score"), visits$row, person)
compute_design_effect <- function(fit) {
  drop(sandwich::vcovCL(fit, person, type = "HC0", cadjust = FALSE) / sandwich::vcovHC(fit, "HC0"))
}
precision <- glm.control(epsilon = 1e-14)
clustered$proportion <- compute_design_effect(glm(y ~ 1, binomial, visits, control = precision))
clustered$rate <- compute_design_effect(glm(y ~ offset(log(time)), poisson, visits, control = precision))
# cox.zph is the score test of x * time, whose residuals are adjusted for the estimated effects of x.
fit <- coxph(Surv(time, y) ~ age + lab, visits, ties = "breslow")
episodes <- survSplit(Surv(time, y) ~ ., visits, cut = unique(visits$time))
episodes$month <- episodes$time
varying <- coxph(
  Surv(tstart, time, y) ~ age + lab + I(age * month) + I(lab * month), episodes,
  ties = "breslow", init = c(coef(fit), 0, 0), iter.max = 0
)
information <- solve(varying$var)
scores <- residuals(varying, "score")
scores <- scores[, 3:4] - scores[, 1:2] %*% solve(information[1:2, 1:2], information[1:2, 3:4])
clustered$zph <- unname(cox.zph(fit, "identity")$table[, "chisq"]) / sapply(
  list(1, 2, 1:2),
  function(j) compute_mean_design_effect(scores[, j, drop = FALSE], episodes$row, episodes$person)
)
rownames(clustered$data) <- NULL
expected$clustered <- clustered

packages <- c("sandwich", "base", "survival", "pROC", "riskRegression", "metafor", "mice")
expected$packages <- sapply(packages, packageDescription, fields = "Version", simplify = FALSE)
json <- jsonlite::toJSON(expected, digits = I(12), auto_unbox = TRUE, dataframe = "columns")
writeLines(json, "r_statistics.json")
