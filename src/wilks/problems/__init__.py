"""The models, each as a `wilks.problem.Problem`."""
