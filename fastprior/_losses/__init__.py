"""The losses' forward and backward passes on any kind of array. `fastprior.losses` wraps them.

The caller allocates what they write. They wait for a GPU only if `explains` is true; otherwise a
bad label or box there makes the results NaN.
"""
