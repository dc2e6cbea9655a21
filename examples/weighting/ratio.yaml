_target_: ratio_weighting.RatioWeighting
floor: 0.5
