"""One model fitted to real data: its request, its answers, its predictions, its pictures and its file."""
