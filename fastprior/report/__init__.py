"""The coverage report: do these priors fit this data?"""
