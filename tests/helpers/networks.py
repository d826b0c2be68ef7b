"""What the tests of the networks share."""

from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, TensorDataset

WEIGHTS_ARE_NOT_REPEATS = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows change the random draws"
}


def trained(network, *columns, epochs=30, shuffle=False, **options):
    trainer = Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    trainer.fit(network, DataLoader(TensorDataset(*columns), len(columns[0]), shuffle))
    return trainer
