"""PyMC: the plain, independent version of each model, and models that users build."""
