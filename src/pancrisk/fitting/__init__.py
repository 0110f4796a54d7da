"""The Recipe: imputes, chooses forms and predictors, and fits a learner."""
