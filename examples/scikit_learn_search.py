"""Choose a circuit by cross-validation, and score it on a held-out test set."""

from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV, train_test_split

import qhybrid as qh

X, y = load_wine(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
classifier = qh.QuantumClassifier(max_iter=30, random_state=0)
search = GridSearchCV(classifier, {"circuit": ["sel", "bel"]}, cv=3).fit(X_train, y_train)
print(f"{search.best_params_}: held-out accuracy {search.score(X_test, y_test):.3f}")
