"""Rating statistics: confidence intervals, Bradley-Terry ratings, Nash averaging, cycles and the SPRT."""
