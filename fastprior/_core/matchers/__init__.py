"""The steps of each assigner, for one box or one prior. The back ends only share them out."""
