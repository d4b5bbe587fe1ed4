"""What the server runs."""

import torch
from flwr.app import ArrayRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from census_app import task

app = ServerApp()


@app.main()
def main(grid, context):
    first = ArrayRecord(task.make_model().state_dict())
    result = FedAvg().start(grid, first, num_rounds=context.run_config["num-server-rounds"])
    torch.save(result.arrays.to_torch_state_dict(), "final_model.pt")
