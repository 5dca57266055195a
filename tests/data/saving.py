"""Write a table as each kind of file. Only Stata and SPSS hold `labels`, and only SPSS declares codes `missing`."""

import pandas as pd
import pyreadstat
import xlwt


def save(frame, path, labels=None, missing=None):
    match path.suffix:
        case ".csv":
            frame.to_csv(path, index=False)
        case ".xlsx" | ".ods":
            frame.to_excel(path, index=False)
        case ".xls":
            book = xlwt.Workbook()
            sheet = book.add_sheet("Data")
            for row, values in enumerate([list(frame), *frame.astype(object).to_numpy().tolist()]):
                for column, value in enumerate(values):
                    sheet.write(row, column, None if pd.isna(value) else value)
            book.save(path)
        case ".dta":
            frame.to_stata(path, write_index=False, value_labels=labels, version=118)
        case ".sav" | ".zsav":
            packed = path.suffix == ".zsav"
            pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges=missing, compress=packed)
        case ".por":
            pyreadstat.write_por(frame, path)
        case ".xpt":
            pyreadstat.write_xport(frame, path)
        case ".parquet":
            frame.to_parquet(path)
    return path
