"""One module for each kind of model, with `fit(training, candidates, options) -> Learned`."""
