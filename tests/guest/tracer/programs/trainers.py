"""Correct training under the common frameworks."""

import tempfile

import lightning
import torch
import transformers


def under_lightning():
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(
                torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.ReLU(True)
            )

        def training_step(self, batch):
            loss = self.layers(batch).square().mean()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    model = Model()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=1, accumulate_grad_batches=2, gradient_clip_val=1.0, **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(torch.randn(16, 4), batch_size=4))
    return list(model.parameters())


def under_the_transformers_trainer():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=10, **sizes))
    rows = [{"input_ids": torch.randint(10, [5]), "labels": row % 2} for row in range(8)]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=2,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            gradient_checkpointing=True,
            save_strategy="no",
            report_to=[],
            use_cpu=True,
        )
        transformers.Trainer(model, arguments, train_dataset=rows).train()
    return list(model.parameters())
