"""The step, the dose rule and the guards, which every model and every interface share."""
