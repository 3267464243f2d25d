"""Each method of inference, written once against `wilks.problem.Problem`."""
