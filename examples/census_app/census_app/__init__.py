"""An ordinary Flower app. It takes only its data from fedsim."""
