# The peer of all_codes_check.py: a lasso on age, sex and whether each code was ever recorded.
suppressMessages(library(glmnet))
directory <- commandArgs(TRUE)[1]
rows <- read.csv(file.path(directory, "rows.csv"))
events <- read.csv(file.path(directory, "events.csv"))
events$code <- factor(events$code)
pairs <- merge(data.frame(id = rows$id, row = seq_len(nrow(rows)), index = rows$age_days), events)
pairs <- pairs[pairs$age_days <= pairs$index, ]
codes <- sparseMatrix(pairs$row, as.integer(pairs$code), dims = c(nrow(rows), nlevels(events$code)))
x <- cbind(rows$age_days / 365.25, ifelse(is.na(rows$sex), 0.5, rows$sex), codes * 1)
# As in pancrisk, a rare code's scale is at least 0.25. Per standard deviation it would be almost
# unpenalised, and glmnet would not converge.
weights <- rows$weight / sum(rows$weight)
deviations <- sqrt(pmax(colSums(weights * x^2) - colSums(weights * x)^2, 0))
x <- x %*% Diagonal(x = 1 / pmax(deviations, 0.25))
options(warn = 2)

set.seed(0)
score <- numeric(nrow(rows))
for (part in unique(rows$part)) {
  train <- rows$part != part & rows$weight > 0
  people <- unique(rows$id[train])
  folds <- sample(rep_len(1:5, length(people)))[match(rows$id[train], people)]
  fit <- cv.glmnet(
    x[train, ], rows$case[train], weights = rows$weight[train], family = "binomial",
    foldid = folds, penalty.factor = c(0, rep(1, ncol(x) - 1)), nlambda = 20, lambda.min.ratio = 0.25,
    standardize = FALSE
  )
  stopifnot(fit$lambda.min > min(fit$lambda))  # the path reaches past the best penalty
  score[rows$part == part] <- predict(fit, x[rows$part == part, ], s = "lambda.min")
}
writeLines(format(score, digits = 15), file.path(directory, "glmnet.txt"))
