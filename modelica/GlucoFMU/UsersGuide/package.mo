within GlucoFMU;
package UsersGuide "User's guide"
  extends Icons.Information;
  annotation (
    DocumentationClass=true,
    Documentation(info="<html>
<p>Open <a href=\"modelica://GlucoFMU.Examples.ClosedLoop\">ClosedLoop</a> and simulate it. Then
read:</p>
<ul>
<li><a href=\"modelica://GlucoFMU.UsersGuide.Wiring\">Wiring</a>: connectors, optional inputs and
the Standard Library's blocks.</li>
<li><a href=\"modelica://GlucoFMU.UsersGuide.Conventions\">Conventions</a>: time, units, the start
and the solver.</li>
<li><a href=\"modelica://GlucoFMU.UsersGuide.Extending\">Extending</a>: changing a patient, or
writing a new one.</li>
</ul>
<p>Each class names its sources and its limits. The library is under the MIT licence. It is for
research, and is no medical device.</p>
</html>"));
end UsersGuide;
