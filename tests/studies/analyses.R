# Gives the expected values in test_analyses.py: Rscript analyses.R
d <- MASS::birthwt
fit <- glm(low ~ age + lwt + smoke, binomial, d)
print(c(AIC(fit), fit$null.deviance - fit$deviance, 1 - fit$deviance / fit$null.deviance))
print(drop1(fit, test = "LRT"))
print(table(cut(cooks.distance(fit), c(-1, 1e-4, 1e-3, 0.01, 0.1, 0.5, 9))))
print(table(cut(rstandard(fit), c(-9, -3:3, 9))))
added <- glm(low ~ age + factor(race) + ui, binomial, d)
print(exp(cbind(coef(added), confint(added))))
print(drop1(added, test = "LRT"))
print(t.test(lwt ~ smoke, d)$p.value)
print(fisher.test(d$race, d$smoke)$p.value)
