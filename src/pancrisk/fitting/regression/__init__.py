"""What the regression learners share: searches, pooled fits, and hazards as risks."""
