from varinf.elimination.exact import exact
