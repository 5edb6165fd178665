"""The output of lm-evaluation-harness: samples, and the results that were published from them."""
