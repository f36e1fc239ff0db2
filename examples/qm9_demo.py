"""Train on QM9 for two minutes, compare with published errors, and predict caffeine."""

from pyg_gauge.datasets import QM9
from pyg_gauge.models import load_model
from pyg_gauge.models.predict import predict
from pyg_gauge.train import fit, qm9_task
from pyg_gauge.train.qm9 import PUBLISHED

CAFFEINE = "Cn1cnc2c1c(=O)n(C)c(=O)n2C"

task = qm9_task("datasets/qm9", "U0")
print(task.model.layers[1].conv)
results = fit(task, minutes=2)

print(f"\nQM9 U0 test MAE, at {results['samples_per_second']:,.0f} molecules/s")
print(f"  this run, 2 minutes        {results['test']['mae']:5.1f} meV")
for name, errors in PUBLISHED.items():
    print(f"  {name + ', full GPU training':26} {errors[QM9.target_index('U0')]:5.1f} meV")
print(f"Learning curve: {results['folder']}/learning_curve.png")

(caffeine,) = predict(load_model(results["folder"]), [CAFFEINE])
print(f"\nCaffeine: U0 = {caffeine.value:.2f} eV")
for note in caffeine.record.notes:
    print(f"  {note}")
